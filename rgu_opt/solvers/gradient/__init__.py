"""What vertex descent and descent-ascent share."""
