from stream_svc.cli.main import main

main()
