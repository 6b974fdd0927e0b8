- id: tflkit-check
  name: tflkit check
  description: Fail if a model in tflkit.toml or [tool.tflkit] breaks its budget.
  entry: tflkit check
  language: python
  files: (?i)(\.tflite|(^|/)(tflkit|pyproject)\.toml)$
  pass_filenames: false
