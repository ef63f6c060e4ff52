"""Why a job compiled again."""
