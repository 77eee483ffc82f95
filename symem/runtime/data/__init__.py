"""Arrays by variable name -> a checked `Dataset`, and its tiles and samples."""
