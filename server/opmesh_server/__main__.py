"""`python -m opmesh_server` is the `opmesh` command."""

from opmesh_server.cli import main

if __name__ == "__main__":
    main()
