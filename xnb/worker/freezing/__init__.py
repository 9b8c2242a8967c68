"""One launch, frozen exactly: replayed in the interpreter, watched, or written as a case."""
