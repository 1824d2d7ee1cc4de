"""The pages that quote transcripts. All are under trials/, which git ignores and an export leaves out."""
