"""Golden records: inputs with the outputs that the source framework gave, to check a model against later."""
