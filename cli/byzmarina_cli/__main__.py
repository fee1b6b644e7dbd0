from byzmarina_cli.main import main

main()
