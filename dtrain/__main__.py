from dtrain.cli.main import main

main()
