from xnb.cli import main

raise SystemExit(main())
