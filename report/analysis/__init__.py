"""Works out what the report says, as plain text and tables. `outline` puts the sections in order."""
