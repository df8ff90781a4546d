from mohair.cli import main

main()
