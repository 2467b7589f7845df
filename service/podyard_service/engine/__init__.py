"""The pure core: commands, time and a seeded RNG go in, and changes come out."""
