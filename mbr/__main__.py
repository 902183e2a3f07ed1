from mbr.cli import main

main()
