from haps_kg.cli.main import main

main()
