from tflkit_cli import main

main()
