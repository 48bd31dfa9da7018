from regal_env.cli.app import main

main()
