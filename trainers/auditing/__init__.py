"""Which raters and which labels to doubt."""
