"""The page of `gpuloom run --profile` and `%%gpuloom_profile`. Other runs never import this package."""
