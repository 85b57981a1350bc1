from tfr_arrow.cli.main import main

main()
