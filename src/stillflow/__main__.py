"""`python -m stillflow`."""

from stillflow.cli.main import main

main()
