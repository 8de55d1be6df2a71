"""What datasets are when they run: generators of chunks, each of which holds many elements column by column."""
