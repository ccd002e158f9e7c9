"""From a hospital's export and a sheet of diagnoses to the rows of a manifest."""
