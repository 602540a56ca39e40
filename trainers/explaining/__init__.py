"""Why a run predicts what it does: the words that count, and the nearest labelled rows."""
