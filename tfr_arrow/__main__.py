from tfr_arrow._cli.main import main

main()
