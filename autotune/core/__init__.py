"""Plain data that every other package shares. Nothing here touches a GPU or a database."""
