from slurmhelper.cli.main import main

main()
