from modelfarm.cli.main import main

raise SystemExit(main())
