"""`cputally top`. `feed` and `selection` import no Textual, which is an optional extra."""
