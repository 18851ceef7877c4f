from fanin_service.cli import main

main()
