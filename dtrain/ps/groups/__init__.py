"""What several worker groups and several server groups need besides."""
