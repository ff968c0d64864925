//! The JSON that `lanemap map --json` writes and `--from` reads back.
