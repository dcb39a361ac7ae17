from addictsim.cli import main

main()
