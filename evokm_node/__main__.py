from evokm_node.cli import main

raise SystemExit(main())
