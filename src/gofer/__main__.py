from gofer._cli import main

main(prog_name="gofer")
