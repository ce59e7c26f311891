from bregma_service.cli.main import main

main(prog_name="bregma")
