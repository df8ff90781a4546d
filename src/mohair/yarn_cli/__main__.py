from mohair.yarn_cli.main import main

main()
