from herdlab.cli import main

main()
