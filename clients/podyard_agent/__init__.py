"""The node agent behind `podyard agent`. Not a public interface."""
