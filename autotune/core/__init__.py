"""Plain data that every other layer shares. Nothing here touches a GPU or a database."""
