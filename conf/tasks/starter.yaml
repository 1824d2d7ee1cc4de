folder: ${bundled:starter}
