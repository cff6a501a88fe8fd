# These tests are pytest's: `make test` runs them against the program that was built.
