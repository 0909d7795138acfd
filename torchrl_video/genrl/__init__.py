"""GenRL's agent, which learns in imagination to do what a video shows."""
