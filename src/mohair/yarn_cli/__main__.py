from mohair.__main__ import main

main("mohair.yarn_cli.main")
