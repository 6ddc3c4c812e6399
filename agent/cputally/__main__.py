from cputally.cli.main import main

raise SystemExit(main())
