"""`cputally doctor`: one module gathers each kind of fact, and one judges it. Nothing writes."""
