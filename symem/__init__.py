"""An EM compiler."""
