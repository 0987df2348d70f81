"""What the estimators share, whatever their task."""
