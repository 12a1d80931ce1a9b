from tensorbox.cli import main

raise SystemExit(main())
