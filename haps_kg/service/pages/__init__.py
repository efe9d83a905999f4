"""The pages. They are rendered here, work without scripts but for the plots, and load nothing from elsewhere."""
