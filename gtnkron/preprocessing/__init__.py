"""From a panel to the batches that the parts read: screened, scaled and without gaps."""
