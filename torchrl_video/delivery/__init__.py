"""Names, chooses and delivers what a recorder has finished."""
