from solbound.cli import main

main()
